"""Words that tell what a column holds, as alternatives of a regular expression."""

from leakgauge.anonymity.column_names import GENETIC, INFECTIOUS, PSYCHIATRIC

HAN = "[\u3400-\u9fff]"


def _any(words: str) -> str:
    return "|".join(words.split())


# Common names, less those that are everyday words or places: White, Brown, Young, Virginia.
GIVEN = _any("""
    James John Robert Michael William David Richard Joseph Thomas Charles Christopher Daniel Matthew
    Anthony Donald Steven Stephen Paul Andrew Joshua Kenneth Kevin Brian George Timothy Ronald
    Edward Jason Jeffrey Ryan Jacob Gary Nicholas Eric Jonathan Larry Justin Scott Brandon Benjamin
    Samuel Gregory Alexander Patrick Jack Dennis Tyler Aaron Jose Adam Nathan Henry Peter Oliver
    Harry Noah Liam Ethan Carlos Juan Luis Mohammed Muhammad Ahmed Ali Omar Bob Tom Dave Mike Frank
    Mary Patricia Jennifer Linda Elizabeth Barbara Susan Jessica Sarah Karen Lisa Nancy Betty Sandra
    Margaret Ashley Kimberly Emily Donna Michelle Carol Amanda Melissa Deborah Stephanie Rebecca
    Sharon Laura Cynthia Amy Kathleen Angela Anna Ann Anne Emma Nicole Helen Samantha Katherine
    Christine Rachel Maria Heather Julie Olivia Sophia Alice Jane Hannah Fatima Priya Eve Mia
""")
FAMILY = _any("""
    Smith Johnson Williams Jones Garcia Miller Davis Rodriguez Martinez Hernandez Lopez Gonzalez
    Wilson Anderson Taylor Moore Martin Lee Perez Thompson Harris Sanchez Clark Ramirez Lewis
    Robinson Walker Allen Wright Torres Nguyen Flores Adams Nelson Rivera Campbell Mitchell Carter
    Roberts Evans Davies Murphy Kelly Patel Singh Kumar Khan Kim Wang Li Zhang Liu Chen Yang Huang
    Zhao Wu Zhou Xu Wong Chan Müller Schmidt Silva Doe
""")
CHINESE_FAMILY = (
    "王李张刘陈杨黄赵吴周徐孙马朱胡郭何林罗高郑梁谢宋唐许韩邓冯曹彭曾肖田董潘袁蔡蒋余于杜叶程魏苏"
    "吕丁任卢姚沈钟姜崔谭陆范汪廖石金韦贾夏付方邹熊白孟秦邱侯江尹薛闫段雷龙黎史陶贺毛郝顾龚邵万覃"
    "武钱戴严莫孔向常汤欧張劉陳楊黃趙吳孫馬羅鄭謝許韓鄧馮葉蘇呂盧鍾"
)
NOT_CHINESE_NAME = "[省市县区州镇村路科病症炎癌族色院部店]$"

RED_LINES = {
    INFECTIOUS: r"\b(?:AIDS|STDs|HPV|HBV|HCV|MRSA)\b|(?i:\b(?:hiv\b|hepatitis|syphilis|gonorrh"
    r"|chlamydia|herpes|tuberculosis|malaria\b|covid|infectious ?disease|sexually transmitted))"
    "|艾滋|愛滋|[乙丙]肝|[乙丙]型肝炎|病毒性肝炎|梅毒|淋病|结核|結核|传染病|传染科|感染科|新冠",
    PSYCHIATRIC: r"\b(?:PTSD|ADHD|OCD)\b|(?i:\b(?:psychiatr(?:y|ic)|psycho(?:sis|tic)|schizo"
    r"|bipolar(?:$| [adi])|depress(?:ion|ive)|anxiety|suicid|self.harm|autism|dementia|anorexia"
    r"|bulimia|mental (?:illness|disorder)|(?:eating|personality) disorder|(?:substance|drug) abuse"
    r"|alcoholism))|精神(?:分裂|病|科|障碍|疾病)|抑郁|抑鬱|憂鬱症|焦虑症|躁郁|双相情感|自杀|自闭症",
    GENETIC: r"\b(?:BRCA[12]?|APOE|HLA-[A-D]|rs\d{4,})\b|\bc\.\d+(?:[ACGT]>[ACGT]|del|dup|ins)"
    r"|\b4[5-7],X[XY]*\b|^[ACGT]{20,}$|(?i:\b(?:huntington'?s|cystic fibrosis|sickle.cell"
    r"|down'?s? syndrome|trisomy|thalass|ha?emophilia|(?:hetero|homo)zygous|gene mutation"
    r"|genetic (?:test|dis)))|基因(?:突变|检测)|遗传病|唐氏|地中海贫血|血友病|染色体",
}
# An ECG's trace and the economy have depressions too.
NOT_RED_LINE = r"(?i)\b(?:st|segment|great|tropical|respiratory)[ _-]depression"

# Words that show that a text is about somebody's health.
CLINICAL = (
    r"(?i:\b(?:diagnos|disorder|disease|illness|syndrome|infect|symptom|treat|therapy|medicat"
    r"|patient|history|positive|carrier|suffer|chronic|acute|severe|mild\b|major\b|latent|attempt"
    r"|ideation|postpartum|postnatal|disabilit|diabet|asthma|hypertens|cancer|pneumonia|fracture"
    r"|migraine|obes|gout|flu\b|influenza|stroke|pain\b|cardiolog|surgery)"
    r"|(?:itis|osis|emia|phrenia)\b)|患|确诊|诊断|治疗|阳性|病史|高血压|糖尿病|[慢急]性|[内外]科"
)
_JOBS = _any("""
    accountant administrator advisor advocate agent aide analyst architect assistant associate
    attorney baker banker carpenter cashier chef cleaner clerk consultant cook coordinator
    counsell?or dentist designer developer director doctor driver educator electrician engineer
    executive farmer instructor janitor laborer labourer lawyer librarian manager mechanic nurse
    officer operator pharmacist physician pilot plumber practitioner professor programmer
    receptionist representative researcher rn salesman scientist secretary specialist supervisor
    teacher technician therapist tutor waiter waitress worker writer
""")
JOB = (
    rf"^(?i:(?:\S+ ){{0,3}}(?:{_JOBS}))$"
    f"|^{HAN}{{0,6}}(?:教师|医生|医师|护士|工人|农民|司机|经理|工程师|律师|厨师|会计|[职务售究]员)$"
)

QUASI = {
    "sex": "^(?i:(?:fe)?male|[mf]|(?:wo)?man|[男女]性?)$",
    "origin": "^(?i:caucasian|african.?american|hispanic|latino|asian.*|white|black)$"
    f"|^{HAN}{{1,4}}族$",
    "family": "^(?i:(?:never.)?married.*|single|divorced|widowed|separated"
    "|[已未]婚|离[异婚]|丧偶)$",
    "work": JOB,
    "place": r"^(?:\d{5}-\d{4}|[A-Z]{1,2}\d[A-Z\d]? \d[A-Z]{2})$"
    f"|^{HAN}{{2,8}}[省市县区]$",
}
YES_OR_NO = (
    r"^(?i:[a-z]|[01]([.,]0+)?|yes|no|none|true|false|unknown|pos(itive)?|neg(ative)?"
    "|urban|rural|[是否有无無]|[阳阴]性)$"
)
